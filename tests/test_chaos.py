"""One round of every fault. `python tests/soak.py` plays many, and takes a seed."""

from chaos.run import Chaos
from servers import Servers


def test_after_every_fault_the_books_agree_with_the_clients_and_nothing_is_left(servers: Servers) -> None:
    chaos = Chaos(servers, seed=1)
    chaos.play(seconds=5)
    endings = chaos.settle()
    print(endings)
    expected = {"complete", "connection_lost", "left_mid_answer", "receive_timeout", "stopped_reading"}
    assert expected <= set(endings)
