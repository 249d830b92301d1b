import pytest

from dsh_skills.seam import SKILLS


def skill(name, description="Does it.", more=""):
    return f"---\nname: {name}\ndescription: {description}\n{more}---\nThe body of {name}.\n"


async def listed(chat):
    with chat.tree.lease() as gen:
        return await gen[SKILLS].list(gen, chat.cwd)


async def test_a_skill_is_listed_once_and_its_body_comes_on_demand(chat, save):
    path = save(".agents/skills/any/SKILL.md", skill("tidy", "Sorts imports.", "whenToUse: Before a commit.\n"))
    catalog = await chat.step()
    assert "- tidy: Sorts imports. When: Before a commit." in catalog
    assert "body" not in catalog
    loaded = (await chat.call("skill", name="tidy")).text
    assert loaded.endswith(f"{path.parent}.\n\nThe body of tidy.")
    assert await chat.step() == ""
    chat.compact()
    assert await chat.step() == catalog
    assert "The skills are: tidy" in (await chat.call("skill", name="../tidy")).text


async def test_each_root_beats_those_after_it(chat, save, home, tmp_path, caplog):
    roots = [".dsh/skills", ".agents/skills", tmp_path / "team", home / "skills", home.parent / ".agents/skills"]
    files = [save(f"{root}/tidy.md", skill("tidy")) for root in roots]
    await chat.configure("skill-filesystem", customSkillDirs=[str(roots[2])], includeDefaultRoots=False)
    assert (await listed(chat))["tidy"].path == files[2]
    await chat.configure("skill-filesystem", customSkillDirs=[str(roots[2])])
    for file in files:
        assert (await listed(chat))["tidy"].path == file
        file.unlink()
    assert not caplog.messages


async def test_changes_are_picked_up_live(chat, save):
    assert await chat.step() == ""
    path = save(".dsh/skills/a.md", skill("a"))
    assert "- a: Does it." in await chat.step()
    path.write_text(skill("a") + "More.")
    assert await chat.step() == ""
    assert (await chat.call("skill", name="a")).text.endswith("More.")
    path.write_text(skill("a", "Does more."))
    assert "replaces the earlier one.\n- a: Does more." in await chat.step()
    path.unlink()
    assert "gone" in await chat.step()
    assert await chat.step() == ""


async def test_without_watch_the_first_look_stands(chat, save):
    await chat.configure("skill-filesystem", watch=False)
    save(".dsh/skills/a.md", skill("a"))
    await chat.step()
    save(".dsh/skills/b.md", skill("b"))
    assert list(await listed(chat)) == ["a"]


@pytest.mark.parametrize(
    ("content", "name", "description"),
    [
        (b"\xef\xbb\xbf---\r\nname: tidy\r\ndescription: Sorts imports\r\n---\r\nBody\r\n", "tidy", "Sorts imports"),
        (
            "---\nname: n\ndescription: >-\n  Drafts release notes.\n  Good for: tags --- and branches.\n---\nBody",
            "n",
            "Drafts release notes. Good for: tags --- and branches.",
        ),
        ("---\nname:\xa0n\ndescription:\xa0Copied\xa0text\n---\nBody", "n", "Copied text"),
        ("\n--- \nname: 2048\ndescription: no\nlicense: MIT\nmetadata: {a: 1}\n---\n\nBody\n", "2048", "no"),
        ("---\nname: n\ndescription: |\n  整理\n  ---\n  导入\n---\nBody", "n", "整理 --- 导入"),
    ],
)
async def test_files_as_people_save_them(chat, save, content, name, description):
    save(".dsh/skills/x/SKILL.md", content)
    assert [(s.name, s.description, s.body) for s in (await listed(chat)).values()] == [(name, description, "Body")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("Just text.", "no front matter"),
        ("---\nname: a\n", "never ends"),
        ("---\n- a\n---\n", "must be a mapping"),
        ("---\nname: a\n---\n", "no description"),
        (skill("Bad_Name"), "lower-case"),
        (skill("a", "\x1b[1m"), "control character"),
        (skill("a", "[one, two]"), "must be text"),
        (skill("a", "[" * 16000), "not valid YAML"),
        (skill("a", "x" * 17000), "over 16,384"),
        (skill("a", more="userInvocable: false\n"), "Use user-invocable"),
        (skill("a", more="user-invocable: maybe\n"), "true or false"),
        (skill("a").encode("utf-16"), "Save the file as UTF-8"),
        (skill("good", "A twin."), "same name"),
    ],
    ids=lambda value: value[:20],
)
async def test_a_broken_skill_is_named_once_and_skipped(chat, save, caplog, content, cause):
    save(".dsh/skills/good.md", skill("good"))
    save(".dsh/skills/README.md", "Our skills.")
    broken = save(".dsh/skills/x/SKILL.md", content)
    assert "\n- good: Does it.\n</" in await chat.step()
    await chat.configure("skill-filesystem", watch=True)
    await chat.step()
    (message,) = caplog.messages
    assert str(broken) in message
    assert cause in message


async def test_a_skill_can_be_the_users_alone_or_the_models(chat, save):
    save(".dsh/skills/a.md", skill("deploy", more="disable-model-invocation: true\n"))
    save(".dsh/skills/b.md", skill("lore", more="user-invocable: false\n"))
    assert "deploy" not in await chat.step()
    assert (await chat.call("skill", name="deploy")).is_error
    assert [name for name, found in (await listed(chat)).items() if found.user_invocable] == ["deploy"]


async def test_an_agent_without_the_tool_gets_no_list(chat, save):
    save(".dsh/skills/a.md", skill("a"))
    await chat.resume(tools=["read"])
    assert await chat.step() == ""
