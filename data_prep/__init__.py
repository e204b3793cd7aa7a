"""Federated data sets: a source, a partition among clients and a bias recipe."""

from data_prep.build import build
from data_prep.containers import FederatedData, Source, Split
from data_prep.errors import InputError
from data_prep.settings import DataSettings
from data_prep.sources import load_source

__all__ = ["DataSettings", "FederatedData", "InputError", "Source", "Split", "build", "load_source"]
