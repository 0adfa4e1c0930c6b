"""Turn what earlier releases stored into today's form. No other code knows the earlier forms."""
