"""Moved to `collectives`."""

from gbdt_gpu.collectives.communicator import Communicator, SingleProcess
from gbdt_gpu.collectives.partition import RowPartition, WholeTable

__all__ = ["Communicator", "RowPartition", "SingleProcess", "WholeTable"]
