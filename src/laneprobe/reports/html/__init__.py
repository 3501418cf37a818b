"""The report as one HTML file that works offline.

`report` gathers what the page shows as JSON, and `page` wraps that in `scripts` and `styles`, which draw it.
"""

from laneprobe.reports.html.page import html_page

__all__ = ["html_page"]
