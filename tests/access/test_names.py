import pytest

from detector.access.names import are_similar


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("orders", "ORDERS"),
        ("orders", "arn:aws:iam::111122223333:policy/team/orders"),
        ("orders-v1", "orders-v2"),
        ("orders-20260302090000000000000001", "orders-20260303090000000000000002"),
        ("orders-3f9a1bc", "orders-x7k2p9qa"),
        ("s3-20260302090000000000000001", "s3-20260303090000000000000002"),
        ("ci", "ci-v2"),
        ("ci", "ci-deploy"),
        ("orders", "orders-read"),
        ("orders-read", "odrers-read"),
        ("orders-access", "orders-acess"),
    ],
)
def test_similar_names(one, other):
    assert are_similar(one, other)
    assert are_similar(other, one)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("orders", "billing"),
        ("orders-read", "orders-write"),
        ("1", "billing"),
        ("prod-ec2role", "prod-billing"),
        ("ci", "circus"),
        ("s3", "s4"),
    ],
)
def test_different_names(one, other):
    assert not are_similar(one, other)
    assert not are_similar(other, one)
