"""Sections as one self-contained HTML page, with each figure beside it as PNG and PDF."""

import base64
import os
import re
from collections.abc import Sequence
from pathlib import Path

import jinja2

from jaxcomp.analysis.sections import Plot, Section
from jaxcomp.errors import UsageError


def write_page(out: Path, title: str, introduction: str, sections: Sequence[Section]) -> Path:
    def embed(plot: Plot) -> str:
        for kind in ("pdf", "png"):
            path = out / "figures" / f"{plot.name}.{kind}"
            plot.figure.savefig(path, dpi=130)
        return base64.b64encode(path.read_bytes()).decode()

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxcomp.analysis", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    page, temporary = out / "report.html", out / f".report.{os.getpid()}"
    try:
        (out / "figures").mkdir(parents=True, exist_ok=True)
        html = templates.get_template("page.html").render(
            title=title, introduction=introduction, sections=sections, embed=embed
        )
        html = re.sub(r"(\[[^\s\[\]]+,) ", "\\1\N{NO-BREAK SPACE}", html)  # an interval stays on one line
        temporary.write_text(html, "utf-8")
        temporary.replace(page)
    except OSError as error:
        raise UsageError(f"Cannot write the report into {out}: {error.strerror}.") from None
    return page
