from hack.generate import generate_files


def test_the_generated_crds_admission_policies_and_deploy_manifests_are_up_to_date():
    files = dict(generate_files())
    assert len(files) == 9
    assert [path.name for path, content in files.items() if path.read_text() != content] == []
