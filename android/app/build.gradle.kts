plugins {
    id("com.android.application")
}

android {
    namespace = "dev.dragonet.app"
    compileSdk = 36
    ndkVersion = "28.2.13676358" // This matches the library's NDK, which strips the .so.

    defaultConfig {
        minSdk = 28
        targetSdk = 36
        versionCode = 1
        ndk.abiFilters += "arm64-v8a"
    }
    // The debug key lets a release build install without a key of your own.
    buildTypes.getByName("release").signingConfig = signingConfigs.getByName("debug")
    // The NPU reads its Skel from a real file, so the libraries must be unpacked when the app is installed.
    packaging.jniLibs.useLegacyPackaging = true
    packaging.jniLibs.keepDebugSymbols += "**/libQnn*.so"
}

dependencies {
    implementation(project(":library"))
}
