"""The life of a call, and the thread that keeps every call's deadlines."""
