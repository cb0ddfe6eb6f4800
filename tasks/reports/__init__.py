"""The HTML reports and model cards, which are drawn from the content of report.json alone."""
