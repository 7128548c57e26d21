import pytest

from tests.targets.site import TARGETS, Site


@pytest.fixture
def open_site(lab, tmp_path):
    opened = []

    def open_site(target, **options):
        opened.append(Site(lab, tmp_path, target, **options))
        return opened[-1]

    yield open_site
    for site in opened:
        print(*site.cluster.remediations(), sep="\n")
        site.close()


@pytest.fixture(params=TARGETS)
def site(request, open_site):
    return open_site(request.param)
