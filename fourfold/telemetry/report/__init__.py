"""A run's events as an outline, and as one self-contained page."""

from fourfold.telemetry.report.lines import Line
from fourfold.telemetry.report.outline import Outline
from fourfold.telemetry.report.page import CONTENT_SECURITY_POLICY, html_report, render

__all__ = ["CONTENT_SECURITY_POLICY", "Line", "Outline", "html_report", "render"]
