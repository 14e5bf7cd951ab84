import pytest

from engines import Command, Spark, Table


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    spark = Spark(tmp_path_factory.mktemp("spark"))
    yield spark
    spark.session.stop()


@pytest.fixture
def us(tmp_path):
    return Command(tmp_path)


@pytest.fixture
def t(tmp_path):
    return Table(tmp_path / "t")
