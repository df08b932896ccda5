"""Tells progress from keep-alives, given a body's bytes and their times. No I/O and no clock."""
