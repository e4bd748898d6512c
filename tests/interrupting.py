"""Repeats a first call under Ctrl-C, for tests in other processes."""

import gc
import itertools
import signal
import sys

GROWTH = 1.3  # from one try's moment to the next one's, so that both early and late ones are met


def is_interrupted(work, moment, function_name):
    """Send SIGINT as the work makes its call number `moment`, if it makes that many."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    gc.disable()  # a collection can run a finaliser, which drops Ctrl-C, anywhere in any program
    calls, sent = itertools.count(1), []

    def watch(frame, event, _):
        counts = event == "call" and function_name in (None, frame.f_code.co_name)
        if counts and next(calls) == moment:
            sys.setprofile(None)
            sent.append(frame.f_code)
            signal.raise_signal(signal.SIGINT)

    try:
        sys.setprofile(watch)
        work()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    assert not sent, f"Ctrl-C was lost in {sent[0]}"
    return False


def interrupt_until_done(work, function_name=None):
    """Interrupt ever later, until the work is done first. Return how often that was."""
    moment, tries = 1, 0
    while is_interrupted(work, moment, function_name):
        moment, tries = int(moment * GROWTH) + 1, tries + 1
    return tries
