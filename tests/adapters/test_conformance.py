"""The suite that third-party adapters run, against each of ours."""

import pytest

from dsh_llm.conformance import AdapterSuite
from dsh_llm.seam import Text, ToolCall
from tests.adapters.wires import APIS, spoken


class Ours(AdapterSuite):
    def encode(self, blocks, finish, usage):
        texts = [block.text for block in blocks if isinstance(block, Text)]
        calls = [(block.id, block.name, [block.arguments]) for block in blocks if isinstance(block, ToolCall)]
        return list(spoken(self.api, texts, calls, cut_short=finish == "max-tokens", usage=(usage.input, usage.output)))


class TestProviders(Ours):
    provider = "test"

    @pytest.fixture(autouse=True, params=APIS)
    def each_protocol(self, request):
        self.api = request.param

    def rows(self, url):
        return [
            {"id": "it", "name": "llm-providers", "config": {"providers": {"test": {"api": self.api, "baseURL": url}}}}
        ]


class TestDeepSeek(Ours):
    provider = "deepseek-official"
    api = "anthropic-messages"

    def rows(self, url):
        return [{"id": "it", "name": "llm-deepseek", "config": {"baseURL": url}}]
