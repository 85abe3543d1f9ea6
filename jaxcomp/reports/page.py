"""Sections as one self-contained HTML page, with each figure beside it as PNG and PDF."""

import base64
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from jaxcomp.outputs import Outputs
from jaxcomp.reports.sections import Plot, Section

# A line of every page that version 0.1 wrote. It kept no ledger.
_FIRST_STYLE = b".differs { color: #a84300; font-weight: 600; }"


def write_figure(outputs: Outputs, name: str, figure: Figure) -> bytes:
    """Write `name` as PDF and PNG, and return the PNG."""
    pdf, png = io.BytesIO(), io.BytesIO()
    figure.savefig(pdf, format="pdf", dpi=130, metadata={"CreationDate": None})
    figure.savefig(png, format="png", dpi=130)
    outputs.write(f"{name}.pdf", pdf.getvalue())
    outputs.write(f"{name}.png", png.getvalue())
    return png.getvalue()


def write_page(out: Path, title: str, introduction: str, sections: Sequence[Section]) -> Path:
    outputs = Outputs(out)
    if not outputs.ledger.exists():
        outputs.adopt(_unlisted_report(outputs.folder))

    def embed(plot: Plot) -> str:
        return base64.b64encode(write_figure(outputs, f"figures/{plot.name}", plot.figure)).decode()

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxcomp.reports", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    html = templates.get_template("page.html").render(
        title=title, introduction=introduction, sections=sections, embed=embed
    )
    html = re.sub(r"(\[[^\s\[\]]+,) ", "\\1\N{NO-BREAK SPACE}", html)  # an interval stays on one line
    return outputs.write("report.html", html.encode(errors="replace"))


def _unlisted_report(folder: Path) -> Iterator[bytes]:
    """The files of a report by version 0.1: its page, the figures that the page embeds, and their PDFs."""
    path = folder / "report.html"
    if not path.is_file() or _FIRST_STYLE not in (page := path.read_bytes()):
        return
    yield page
    for png in folder.glob("figures/*.png"):
        if png.is_file() and b'base64,%s"' % base64.b64encode(png.read_bytes()) in page:
            yield from (file.read_bytes() for file in (png, png.with_suffix(".pdf")) if file.is_file())
