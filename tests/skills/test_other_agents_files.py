"""Skills, commands and imports as people write them for other agents."""

import pytest

from dsh_skills.seam import SKILLS


async def listed(chat):
    with chat.tree.lease() as gen:
        return await gen[SKILLS].list(gen, chat.cwd)


@pytest.mark.parametrize(
    ("front", "name", "description"),
    [
        ("name: a\ndescription: Checks links. Use when: a page moved", "a", "Checks links. Use when: a page moved"),
        ("description: Posts to the #ops room", "tidy", "Posts to the #ops room"),
        ("description: One: two\n  three: four\nmetadata:\n  a: b", "tidy", "One: two three: four"),
        ('description: "Says "hi" twice"\nargument-hint: [a] [b]', "tidy", 'Says "hi" twice'),
        ("description: [beta] `Runs` it", "tidy", "[beta] `Runs` it"),
        ("name: 整理-größe\ndescription: x", "整理-größe", "x"),
        ("  name: a\n  description: One: #two", "a", "One: #two"),
        ("description: x\nargument-hint: [a", "tidy", "x"),
        ("description: As in:\n<example>\nuser: hi\n</example>", "tidy", "As in: <example> user: hi </example>"),
    ],
)
async def test_loose_front_matter(chat, save, caplog, front, name, description):
    save(".agents/skills/tidy/SKILL.md", f"---\n{front}\n---\nBody")
    assert [(s.name, s.description) for s in (await listed(chat)).values()] == [(name, description)]
    assert not caplog.messages


async def test_a_skills_file_may_be_in_lower_case_and_one_too_deep_is_told_of(chat, save, caplog):
    save(".agents/skills/tidy/skill.md", "---\ndescription: x\n---\nBody")
    deep = save(".agents/skills/group/deep/SKILL.md", "---\ndescription: x\n---\nBody")
    assert list(await listed(chat)) == ["tidy"]
    (message,) = caplog.messages
    assert str(deep.parent.parent) in message and "customSkillDirs" in message


@pytest.mark.parametrize("line", ["**@a.md**", "[@a.md](a.md)", "@a.md#tabs", "见 @a.md。谢谢"])
async def test_an_import_is_found_among_markup(chat, save, line):
    save("CLAUDE.md", line)
    save("a.md", "Use tabs.")
    assert "Use tabs." in await chat.step()


async def test_claude_codes_skills_and_commands(chat, save, caplog):
    save(".claude/skills/pdf/SKILL.md", "---\nname: PDF Tools\ndescription: Reads.\nmodel: x\n---\nawk $1: $ARGUMENTS")
    save(".claude/commands/git/fix.md", "# Fix a bug\nBug $1, by $2 ($ARGUMENTS)")
    skills = await listed(chat)
    assert skills["pdf"].render(arguments=r"a\1").endswith(r"awk $1: a\1")
    assert skills["git:fix"].render(arguments="7 'A B'").endswith("Bug 7, by A B (7 'A B')")
    assert skills["git:fix"].description == "Fix a bug" and "git:fix" not in await chat.step()
    assert "use model, which has no effect" in caplog.text


async def test_imports_come_once_stay_inside_and_end_on_a_cycle(chat, save, tmp_path, caplog):
    save(
        "CLAUDE.md",
        "@docs/rules.md\nSee @docs/rules.md. Ask @ann.\n`@code.md`\n```\n@code.md\n```\n@../out.md\n@gone.md",
    )
    rules = save("docs/rules.md", "Use tabs. @../CLAUDE.md @more.md")
    save("docs/more.md", "Be brief.")
    save("code.md", "In code.")
    save(tmp_path / "out.md", "Outside.")
    told = await chat.step()
    assert [told.count(text) for text in ("Use tabs.", "Be brief.", "Ask @ann", "In code.", "Outside.")] == [
        1,
        1,
        1,
        0,
        0,
    ]
    outside, missing = caplog.messages
    assert "outside" in outside and "no such file" in missing
    assert await chat.step() == ""
    rules.write_text("Use spaces.")
    assert "Use spaces." in await chat.step()


async def test_a_hidden_file_is_not_imported(chat, save, caplog):
    secret = save("secret.md", "hunter2")
    save("AGENTS.md", "@secret.md")
    await chat.configure("sandbox-policy", hiddenPaths=[str(secret)])
    assert "hunter2" not in await chat.step() and str(secret) in caplog.text
