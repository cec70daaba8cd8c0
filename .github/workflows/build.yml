# Builds what a user installs. This workflow has passed actionlint, and has never run.
name: Build

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

env:
  # PyTorch's build for CUDA would fill the runner's disk.
  PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu

jobs:
  wheel:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.12", "3.13"]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Build the wheel
        run: make release
      - name: Run the demo outside the checkout
        working-directory: ${{ runner.temp }}
        run: |
          pip install --quiet "$GITHUB_WORKSPACE"/wheelhouse/*.whl scikit-image
          photo=$(python -c 'import skimage.data; print(skimage.data.data_dir)')/chelsea.png
          dragonet compile timm/resnet18.a1_in1k --target SM8650 --target cpu --output resnet18.dgn
          dragonet run resnet18.dgn "$photo" --target SM8650
          dragonet run resnet18.dgn "$photo" --target cpu
      - uses: actions/upload-artifact@v5
        with:
          name: wheel-${{ matrix.python }}
          path: wheelhouse/*.whl
          if-no-files-found: error

  android:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    env:
      NDK_VERSION: 28.2.13676358
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-java@v5
        with:
          distribution: temurin
          java-version: "17"
      - uses: gradle/actions/setup-gradle@v5
        with:
          gradle-version: "8.13"
      - name: Install the NDK
        run: |
          tools/apt-install ninja-build
          "$ANDROID_HOME/cmdline-tools/latest/bin/sdkmanager" "ndk;$NDK_VERSION" "cmake;3.22.1" "platforms;android-36"
          echo "ANDROID_NDK_HOME=$ANDROID_HOME/ndk/$NDK_VERSION" >> "$GITHUB_ENV"
      - name: Build the runner
        run: |
          cmake --preset android
          cmake --build --preset android --target dragonet-run
          cmake --install build/android --component runner --strip --prefix build/android-runner
      - uses: actions/upload-artifact@v5
        with:
          name: android-runner
          path: build/android-runner/bin/dragonet-run
          if-no-files-found: error
      - name: Build the AAR and the app
        run: gradle -p android :library:assembleRelease :app:assembleRelease
      - uses: actions/upload-artifact@v5
        with:
          name: android-library
          path: android/library/build/outputs/aar/library-release.aar
          if-no-files-found: error
      - uses: actions/upload-artifact@v5
        with:
          name: android-app
          path: android/app/build/outputs/apk/release/app-release.apk
          if-no-files-found: error

  java:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/setup-java@v5
        with:
          distribution: temurin
          java-version: "17"
      - name: Run the Java tests
        run: make test-java
