"""Importing this compiles the templates, so that a forked service finds them ready."""

from detector.report.page.render import compile_template, template_names

for name in template_names():
    compile_template(name)
