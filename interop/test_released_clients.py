"""The programs in each release's JavaScript, Java and Go READMEs, against today's clients."""

from interop.test_clients import CONSUMER_POM, Readme, checkout, shell
from tests.compatibility.programs import code_for
from tests.compatibility.record import COMMITS, read

__all__ = ["checkout"]

RELEASED = [line for commit in COMMITS for line in read(commit) if "page" in line]

# The breaks that a released program meets, by language, as the text that it has and the text that upgrades it.
UPGRADES = {
    "go": [
        # 0.2.0: a graph's steps are GraphSteps, so that an expression is a type of its own.
        ("[]opserve.Step{", "[]opserve.GraphStep{"),
        ('\t{Name: "', '\topserve.Step{Name: "'),
    ],
}


def upgraded(code, language):
    for old, new in UPGRADES.get(language, ()):
        code = code.replace(old, new)
    return code


def check_programs(language, file, command, server, project):
    programs = [each for each in RELEASED if each["language"] == language]
    assert programs
    for program in programs:
        (project / file).write_text(upgraded(code_for(program, server), language))
        assert shell(command, project) == program["prints"]


def test_javascript(checkout, server, tmp_path):
    (tmp_path / "package.json").write_text('{"type": "module"}')
    Readme(checkout, "javascript", tmp_path).install()
    check_programs("js", "example.js", "NO_COLOR=1 node example.js", server, tmp_path)


def test_go(checkout, server, tmp_path):
    shell("go mod init consumer", tmp_path)
    Readme(checkout, "go", tmp_path).install()
    check_programs("go", "main.go", "go run .", server, tmp_path)


def test_java(checkout, server, tmp_path):
    readme = Readme(checkout, "java", tmp_path)
    readme.install()
    (tmp_path / "pom.xml").write_text(CONSUMER_POM.format(dependency=readme.blocks("xml")[0]))
    shell("mvn --quiet org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies", tmp_path)
    check_programs("java", "Example.java", "java -cp 'target/dependency/*' Example.java", server, tmp_path)
