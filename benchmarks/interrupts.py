"""Sends real Ctrl-C signals into each entry point, and counts those that leave a change behind.

python benchmarks/interrupts.py [signals]
"""

import signal
import sys

from cases.interrupts import SUBJECTS, interrupt

if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    signals = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    for name in SUBJECTS:
        changed, lost = interrupt(name, signals)
        print(f"{name:22}{signals} signals: {changed} left a change, {lost} were not answered")
