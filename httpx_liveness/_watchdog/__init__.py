"""The thread that keeps every call's deadlines, and what it checks."""
