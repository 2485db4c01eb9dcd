"""Extracts the example commands from the documentation, so that tests run exactly what it shows."""
import re

from support.host import SOURCE_DIR

HEADING_OR_CODE_BLOCK = re.compile(r"^#+ ([^\n]*)$|^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def read_code_blocks(page, language="sh"):
    """Returns a Markdown page's `language` code blocks by heading, concatenated within each heading."""
    code_by_heading, heading = {}, ""
    for title, block_language, code in HEADING_OR_CODE_BLOCK.findall((SOURCE_DIR / page).read_text()):
        heading = title or heading
        if block_language == language:
            code_by_heading[heading] = code_by_heading.get(heading, "") + code
    return code_by_heading


def read_man_examples(page):
    """Returns the literal blocks in the EXAMPLES section of a scdoc man page."""
    section = (SOURCE_DIR / page).read_text().split("# EXAMPLES\n")[1].split("\n# ")[0]
    return [text.replace("\\\\", "\\") for text in section.split("```\n")[1::2]]


def read_heading_anchors(page):
    """Returns the link anchors that GitHub generates for a Markdown page's headings."""
    matches = HEADING_OR_CODE_BLOCK.findall((SOURCE_DIR / page).read_text())
    titles = [title for title, _, _ in matches if title]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}
