"""The manual's pages, and the code and commands on them."""

import re
import shlex
from string import Template

from places import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)


def blocks(page, language):
    return [code for kind, code in FENCE.findall(page.read_text("utf-8")) if kind == language]


def prose(page):
    return FENCE.sub("", page.read_text("utf-8"))


def commands(page):
    """The words of each command in the page's shell blocks, with its variables filled in."""
    found, variables = [], {}
    for line in re.split(r"\n|&&", "".join(blocks(page, "sh")).replace("\\\n", " ")):
        words = shlex.split(Template(line).substitute(variables), comments=True)
        if len(words) == 1 and "=" in words[0]:
            variables.update([words[0].split("=", 1)])
        elif words:
            found.append(words)
    return found


def quoted_commands(page):
    """Those in running text that are whole, with no placeholder for the experiment."""
    whole = r"make [a-z].*|jaxcomp run [a-z].* --out .*|python \S+\.py.*"
    spans = (" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(page)))
    return [shlex.split(span) for span in spans if re.fullmatch(whole, span)]
