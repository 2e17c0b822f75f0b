"""Reading a report as a browser would: its elements, its text and its figures."""

import json
from html.parser import HTMLParser

MARKUP = "</script><b>x</b>"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self.text, self.figures = [], [], []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        tag, attributes = self.elements[-1] if self.elements else ("", {})
        if attributes.get("type") == "application/json" and data.startswith("{"):
            self.figures.append(json.loads(data))
        elif tag != "script":
            self.text.append(data)
