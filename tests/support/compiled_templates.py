"""Importing this compiles the templates, so that a forked service finds them ready."""

from detector.report.page.render import compile_templates

list(compile_templates())
