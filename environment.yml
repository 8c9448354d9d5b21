# For conda and Binder. It has no servers, so that it solves on Windows; docs/live.md says how to add them.
name: stampede
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12  # Binder reads only this form, and takes a range for no version at all
  - pip
  - pip:
      - .
