"""A Flower app is limited in size, so this one only points at the installed fedlib."""

from fedlib.remote.flower import client_app, server_app

__all__ = ["client_app", "server_app"]
