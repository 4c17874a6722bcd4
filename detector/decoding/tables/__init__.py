"""Exports and pastes: CSV, TSV and tables of text."""
