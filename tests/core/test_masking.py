"""No refusal, report or inspection shows a secret."""

import anyio
import pytest
from pydantic import BaseModel, ConfigDict, SecretStr, field_validator

from dsh_core import CompositionError, Tree, conceal, mask, plugin, say
from tests.support.kernel import change, faults, refused, tree_of

SECRET = "correct\\horse 9"


class Config(BaseModel):
    model_config = ConfigDict(extra="allow")
    phrase: SecretStr | None = None


def quoting(ctx, config):
    phrase = config.phrase and config.phrase.get_secret_value()
    raise ValueError(f"rejected: {phrase} {config.model_extra}")


@pytest.mark.parametrize(
    "config",
    [
        {"phrase": SECRET},
        {"apiKeyProd": SECRET},
        {"db": {"password": [SECRET]}},
        {"env": {"OPENAI_KEY_BACKUP": SECRET}},
    ],
)
async def test_an_error_that_quotes_the_config_is_masked_at_start_and_later(config):
    row = {"id": "a", "name": plugin(config=Config)(quoting), "config": config}
    with pytest.raises(CompositionError, match=r"rejected: .*\*\*\*") as caught:
        async with Tree.open([row]):
            pass

    @plugin(config=Config)
    def later(ctx, config):
        async def crash():
            quoting(ctx, config)

        ctx.spawn(crash)

    async with tree_of() as tree:
        await refused(change(tree, "add", "a", row["name"], config=config))
        await change(tree, "add", "a", later, config=config)
        await anyio.wait_all_tasks_blocked()
        assert "rejected" in faults(tree)[0]
        assert "horse" not in repr((str(caught.value), caught.value.args, tree.history, tree.rows()))


async def test_a_validators_message_and_a_key_glued_to_its_value_are_masked():
    class Strict(BaseModel):
        token: str = ""

        @field_validator("token")
        @classmethod
        def check(cls, token):
            raise ValueError(f"{token} is too short")

    body = plugin(config=Strict)(lambda ctx, config: None)
    async with tree_of() as tree:
        error = await refused(change(tree, "add", "a", body, config={"token": SECRET, "apiKey:horse123": None}))
    assert "*** is too short" in str(error) and "apiKey:***" in str(error) and "horse" not in str(error)


async def test_a_disabled_row_shows_no_text_since_its_fields_are_not_known():
    async with tree_of() as tree:
        await change(tree, "add", "a", "not-installed", config={"phrase": SECRET, "retries": 3}, disabled=True)
        assert tree.rows()[0].config == {"phrase": "***", "retries": 3}


def test_mask_knows_the_environment_what_was_concealed_and_some_forms(monkeypatch, tmp_path):
    monkeypatch.setenv("ACME_KEY_BACKUP", "from-the-environment")
    conceal("from-a-dotenv-file")
    text = "from-the-environment from-a-dotenv-file https://me:pw@h/?q=1&api_key=abc Bearer abcdefgh12"
    assert mask(text) == "*** *** https://me:***@h/?q=1&api_key=*** Bearer ***"
    monkeypatch.setenv("PWD", str(tmp_path))
    harmless = f"{tmp_path}/token:12: sorted(rows, key=len) in task-management, see https://h/?page=2"
    assert mask(harmless) == harmless


def test_say_masks_all_but_what_the_user_must_have_whole(capsys):
    address = "http://127.0.0.1:1/#token=sk-0123456789"
    say(address)
    say(address, masked=False)
    assert capsys.readouterr().err == f"dsh: http://127.0.0.1:1/#token=sk-***\ndsh: {address}\n"
