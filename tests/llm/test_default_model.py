import pytest

from dsh_llm.seam import DEFAULT_MODEL, LlmError, ModelChoice


@pytest.fixture
async def choose(rig, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("COPILOT_GITHUB_TOKEN", raising=False)
    for row in ("credentials", "llm-deepseek", "llm-providers"):
        await rig.add(row)

    async def choose(spec=None, **config):
        if not rig.tree.lease().get(DEFAULT_MODEL):
            await rig.add("agent-default-model", **config)
        with rig.tree.lease() as gen:
            return await gen[DEFAULT_MODEL].choose(gen, spec)

    return choose


async def test_a_flag_beats_the_config_whose_settings_still_apply(choose, capsys):
    assert await choose(provider="xai", model="g", reasoningEffort="low") == ModelChoice("xai", "g", "low")
    assert await choose("groq/openai/gpt") == ModelChoice("groq", "openai/gpt", "low")
    assert await choose("other") == ModelChoice("xai", "other", "low")
    assert await choose("xai") == ModelChoice("xai", "g", "low")
    assert await choose("deepseek") == ModelChoice("deepseek", "deepseek-flash", "low")
    assert capsys.readouterr().err == ""


async def test_a_provider_with_a_key_is_picked_announced_once_and_kept(choose, monkeypatch, capsys):
    monkeypatch.setenv("GROQ_API_KEY", "key")
    first = await choose()
    monkeypatch.setenv("DEEPSEEK_API_KEY", "key")
    assert first == await choose() == ModelChoice("groq", "openai/gpt-oss-120b")
    assert capsys.readouterr().err.count("groq/openai/gpt-oss-120b") == 1
    assert (await choose("deepseek-flash")).provider == "deepseek-official"


async def test_with_no_key_three_lines_say_what_to_do(choose):
    with pytest.raises(LlmError, match="dsh login") as raised:
        await choose()
    assert len(str(raised.value).splitlines()) == 3


@pytest.mark.parametrize(
    ("spec", "message"),
    [("antropic/x", "Did you mean 'anthropic'"), ("ollama", "--model ollama/MODEL"), ("gpt", "PROVIDER/MODEL")],
)
async def test_a_spec_that_names_no_model_says_why(choose, spec, message):
    with pytest.raises(LlmError, match=message):
        await choose(spec)
