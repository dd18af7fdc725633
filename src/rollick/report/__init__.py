"""Progress display, HTML reports and videos."""
