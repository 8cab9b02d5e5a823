import threading
import time

import pytest

from admbayes.kernels import threads


@pytest.mark.parametrize("count", [0, 1, 2, 3, 60])
def test_every_index_is_worked_once(count, monkeypatch):
    monkeypatch.setattr(threads, "cores", lambda: 3)
    seen = []

    def work(index):
        time.sleep(0.001)
        seen.append((index, threading.get_ident()))

    threads.for_each(work, count)
    assert sorted(index for index, _ in seen) == list(range(count))
    assert count < 60 or len({thread for _, thread in seen}) > 1


def test_an_error_in_a_thread_is_raised():
    with pytest.raises(ZeroDivisionError):
        threads.for_each(lambda index: time.sleep(0.001) or 1 / (index - 40), 60)
