"""Wang, Luo and Wu's study: how homes cluster by the shape of their day, and what noise moves."""

from hushgrid_lab.segments.profiles import Profiles, read_profiles
from hushgrid_lab.segments.report import write_study
from hushgrid_lab.segments.study import ClusterStudy, study_clusters

__all__ = ["ClusterStudy", "Profiles", "read_profiles", "study_clusters", "write_study"]
