"""Federated data sets: a source, a partition among clients and a bias recipe."""

import fedlib_compat
from data_prep.build import build
from data_prep.containers import FederatedData, Source, Split
from data_prep.settings import DataSettings
from data_prep.sources import load_source
from fedlib_support.errors import InputError

__all__ = ["DataSettings", "FederatedData", "InputError", "Source", "Split", "build", "load_source"]
fedlib_compat.install()
