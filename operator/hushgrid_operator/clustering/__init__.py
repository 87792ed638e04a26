"""Segments homes by the shape of their day, and says how far noise lets each label be trusted."""

from hushgrid_operator.clustering.segmentation import Segmentation, segment
from hushgrid_operator.clustering.shapes import daily_shapes

__all__ = ["Segmentation", "daily_shapes", "segment"]
