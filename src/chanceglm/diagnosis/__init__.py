"""Why a problem has no optimum: its constraints conflict, it has no floor, or its infimum is not attained."""

from chanceglm.diagnosis.examination import Diagnosis

__all__ = ["Diagnosis"]
