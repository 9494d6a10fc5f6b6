"""What passes between a client and its keeper."""

import socket

import pytest

from wattsmith.keeper.wire import Wire


def test_a_reply_whose_wait_was_interrupted_is_not_taken_for_the_next(monkeypatch):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        client, keeper = Wire(ours), Wire(theirs)

        def interrupted():
            raise KeyboardInterrupt

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(client, "_read", interrupted)
            client.ask({"do": "apply"})
        keeper.send({})
        keeper.send({"gpus": []})
        assert client.ask({"do": "release"}) == {"gpus": []}
