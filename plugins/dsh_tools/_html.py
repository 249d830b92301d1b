"""A web page as Markdown."""

from html_to_markdown import ConversionError, ConversionOptions, PreprocessingOptions, convert

from .seam import ToolError


def to_text(html: str, url: str) -> str:
    options = ConversionOptions(
        base_url=url,
        preprocessing=PreprocessingOptions(enabled=False),  # it would drop navigation, whose links the model follows
        inline_data_media="alt_text_only",
        exclude_selectors=["svg", "iframe", "noscript", "template"],
        compact_tables=True,
        sup_symbol="<sup>",  # or ten to the sixth would read as 106
    )
    try:
        result = convert(html, options)
    except ConversionError as error:
        raise ToolError(f"The page at {url} cannot be read: {error}") from None
    title = result.metadata.document.title if result.metadata else None
    body = result.content or ""
    if body.startswith("---\n") and not body.startswith("---\n\n"):  # the page's metadata as front matter, not a rule
        body = body.partition("\n---\n")[2]
    return "\n\n".join(filter(None, (title, body.strip() or "[the page has no text; it may need JavaScript]")))
