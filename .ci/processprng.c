/* Rust's standard library takes random bytes from ProcessPrng in bcryptprimitives.dll, which
   Wine 8 lacks. Without it, wheels such as pydantic-core and cryptography do not load. */
#include <windows.h>

#include <ntsecapi.h>

__declspec(dllexport) BOOL WINAPI ProcessPrng(PBYTE buffer, SIZE_T size) {
    return RtlGenRandom(buffer, (ULONG)size);
}
