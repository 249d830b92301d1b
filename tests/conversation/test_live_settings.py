"""An edit to settings.yaml brings in nothing else that has changed on disk."""

import json

from dsh_agent.harness import Harness

PLUGIN = """\
from pydantic import BaseModel
from dsh_agent.seam import PROMPT
from dsh_core import plugin

class Config(BaseModel):
    fruit: str = "plum"

@plugin(config=Config)
def mine(ctx, config):
    ctx.contribute(PROMPT, "mine", lambda gen, caller: f"Old code, {config.fruit}.")
"""


async def test_edited_code_and_other_yaml_wait_for_a_reload(model, work, home):
    code, build, settings = work / "mine.py", work / "build.yml", home / "settings.yaml"
    code.write_text(PLUGIN)
    build.write_text("- {id: mine, name: ./mine.py:mine}\n- include: base\n")
    model.reply = "Fine."

    async def system():
        await harness.run("Go")
        return model.requests[-1].system

    async with Harness.open(build, model.rows()) as harness:
        code.write_text(PLUGIN.replace("Old code", "New code"))
        (home / "cordis.patch.yml").write_text("- {id: system-prompt, config: {personaPrefix: Be a pirate.}}\n")
        settings.write_text(json.dumps({"mine": {"fruit": "quince"}}))
        assert "Old code, quince." in (sent := await system()) and "pirate" not in sent

        settings.write_text(json.dumps({"mine": {"fruit": ["not", "text"]}}))
        assert "Old code, quince." in await system() and harness.tree.history[-1].kind == "refused"

        settings.unlink()
        assert "Old code, plum." in await system()

        await harness.tree.reload()
        assert "New code, plum." in (sent := await system()) and "pirate" in sent
