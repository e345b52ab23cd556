import pytest

from tests.support import numbers


@pytest.mark.shared_kernel
async def test_a_notebooks_magics_work_in_any_session(rig, server):
    listing = await rig.run("%tools")
    assert numbers(listing.output)[:2] == [1, 2], listing.error
    await rig.value("tools.s.f()")
    for _ in range(2):
        assert numbers((await rig.run("%calls")).output)[:3] == [1, 50, 49]
