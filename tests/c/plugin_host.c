/* A program without libstdc++, which has the plug-in of its first argument load the model of its second. */
#include <dlfcn.h>

int main(int count, char **arguments) {
    void (*load_model)(const char *);
    void *plugin = count == 3 ? dlopen(arguments[1], RTLD_NOW) : 0;
    if (!plugin || !(*(void **)&load_model = dlsym(plugin, "load_model"))) return 1;
    load_model(arguments[2]);
    return 0;
}
