"""Self-contained HTML pages. Python lays out every chart; the scripts only add hover, sorting and playback."""

from .sweep import sweep_page
from .trace import trace_page
from .units import timeline

__all__ = ["sweep_page", "timeline", "trace_page"]
