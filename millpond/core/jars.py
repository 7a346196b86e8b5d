"""Jars that pyspark doesn't ship: fetched once from the Maven registry, then used offline."""

import os
import re
import shutil
import subprocess
import tempfile
from importlib.util import find_spec
from pathlib import Path

from platformdirs import user_cache_path

from millpond.core.errors import SetupError

DELTA = "io.delta:delta-spark_4.3_2.13:4.5.0"
KAFKA = "org.apache.spark:spark-sql-kafka-0-10_2.13:4.3.0"
S3 = "org.apache.hadoop:hadoop-aws:3.5.0"

# Spark's own resolver also looks in ~/.m2, and fails where that holds a POM without its jar.
_IVY_SETTINGS = """<ivysettings><settings defaultResolver="maven"/>
<resolvers><ibiblio name="maven" m2compatible="true" {root}/></resolvers></ivysettings>"""


def java() -> str:
    """Return the Java that Spark will run on."""
    home = os.environ.get("JAVA_HOME")
    if found := shutil.which("java", path=str(Path(home, "bin")) if home else None):
        return found
    raise SetupError(
        "Spark needs Java 17 or later: sudo apt install default-jre-headless "
        "(macOS: brew install openjdk@21)"
    )


def spark_jars() -> Path:
    """Return the folder of the jars that come with pyspark."""
    spec = find_spec("pyspark")
    if spec is None or spec.origin is None:
        raise SetupError('This needs Spark: pip install ".[spark]" in the Millpond folder.')
    return Path(spec.origin).with_name("jars")


def folder(coordinate: str) -> Path:
    """Return where the jars of `group:artifact:version` are kept, fetched or not."""
    root = os.environ.get("MILLPOND_JARS") or user_cache_path("millpond") / "jars"
    return Path(root).absolute() / "-".join(coordinate.split(":")[1:])


def fetch(coordinate: str) -> list[Path]:
    """Return the jars of `group:artifact:version` and its dependencies, fetching them if new."""
    target = folder(coordinate)
    if not target.is_dir():
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            fetched = _resolve(coordinate, Path(scratch))
            if not target.is_dir():  # Another process may have been quicker.
                fetched.rename(target)
    return sorted(target.glob("*.jar"))


def for_spark(coordinate: str) -> list[Path]:
    """Return those jars of a package that Spark doesn't already have in some version."""
    shipped = {_artifact(jar) for jar in spark_jars().glob("*.jar")}
    return [jar for jar in fetch(coordinate) if _artifact(jar) not in shipped]


def _artifact(jar: Path) -> str:
    return re.split(r"-\d+\.\d", jar.name)[0]


def _resolve(coordinate: str, scratch: Path) -> Path:
    from xml.sax.saxutils import quoteattr

    mirror = os.environ.get("DEFAULT_ARTIFACT_REPOSITORY")
    settings = scratch / "ivysettings.xml"
    settings.write_text(_IVY_SETTINGS.format(root=f"root={quoteattr(mirror)}" if mirror else ""))
    command = [
        *(java(), "-jar", str(next(spark_jars().glob("ivy-*.jar")))),
        *("-settings", str(settings), "-cache", str(scratch / "cache"), "-error"),
        *("-dependency", *coordinate.split(":"), "-confs", "default", "-types", "jar", "bundle"),
        *("-retrieve", f"{scratch}/jars/[artifact]-[revision](-[classifier]).[ext]"),
    ]
    if subprocess.run(command, capture_output=True, check=False).returncode:
        raise SetupError(
            f"Could not fetch {coordinate} from the Maven registry. Name a mirror in "
            f"DEFAULT_ARTIFACT_REPOSITORY, or copy {folder(coordinate)} from a connected machine."
        )
    return scratch / "jars"
