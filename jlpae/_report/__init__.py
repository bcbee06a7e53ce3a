"""The HTML report: one file that works offline. It is given numbers, and knows no model."""

from jlpae._report.content import Distances, Quality, Report
from jlpae._report.page import check_report, write_report

__all__ = ["Distances", "Quality", "Report", "check_report", "write_report"]
