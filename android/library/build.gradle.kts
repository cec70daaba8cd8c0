plugins {
    id("com.android.library")
    `maven-publish`
}

val hasQnn = providers.gradleProperty("dragonet.qnn").get().toBoolean()
val qnnOption = if (hasQnn) "ON" else "OFF"

version = rootProject.file("../pyproject.toml").readLines().first { it.startsWith("version = ") }.split('"')[1]

android {
    namespace = "dev.dragonet"
    compileSdk = 36
    ndkVersion = "28.2.13676358"

    defaultConfig {
        minSdk = 28
        consumerProguardFiles("consumer-rules.pro")
        ndk.abiFilters += "arm64-v8a"
        externalNativeBuild {
            cmake {
                // A debug build is optimized too, since its kernels would otherwise be far too slow.
                arguments += "-DCMAKE_BUILD_TYPE=Release"
                arguments += listOf("-DDRAGONET_JNI=ON", "-DDRAGONET_HTP=$qnnOption", "-DDRAGONET_GPU=$qnnOption")
                targets += "dragonet_jni"
            }
        }
    }
    externalNativeBuild {
        cmake {
            path = rootProject.file("../CMakeLists.txt")
            version = "3.22.1"
        }
    }
    sourceSets.getByName("main").java.srcDir(rootProject.file("../java/src/main/java"))
    publishing { singleVariant("release") }
}

dependencies {
    if (hasQnn) implementation("com.qualcomm.qti:qnn-runtime:2.51.0")
}

publishing {
    publications {
        register<MavenPublication>("release") {
            groupId = "dev.dragonet"
            artifactId = "dragonet"
            afterEvaluate { from(components["release"]) }
        }
    }
}
