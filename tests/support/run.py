"""What the tests of `run` start."""

RUN = ("-m", "httpx_liveness", "run")
CALL = """
import sys, httpx
try:
    print(httpx.post(sys.argv[1], json={"model": "m", "stream": True}, verify=False).text[-8:])
except httpx.ReadTimeout as error:
    print(type(error).__name__)
"""
