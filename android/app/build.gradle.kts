plugins {
    id("com.android.application")
}

android {
    namespace = "dev.dragonet.app"
    compileSdk = 36
    ndkVersion = "28.2.13676358" // The library's, which also strips it.

    defaultConfig {
        minSdk = 28
        targetSdk = 36
        versionCode = 1
        ndk.abiFilters += "arm64-v8a"
    }
    // So that a release build installs with no key of your own.
    buildTypes.getByName("release").signingConfig = signingConfigs.getByName("debug")
    // The NPU reads its Skel from a real file, so the libraries must be unpacked when the app is installed.
    packaging.jniLibs.useLegacyPackaging = true
    packaging.jniLibs.keepDebugSymbols += "**/libQnn*.so"
}

dependencies {
    implementation(project(":library"))
}
