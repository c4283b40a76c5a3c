#include "named_data.hpp"

namespace devbound::adapter {

Result<ModelIdentity> NamedData::identity() const {
    UNWRAP(count, map_.get_num_keys());
    ModelIdentity keys;
    for (uint32_t index = 0; index < count; ++index) {
        UNWRAP(key, map_.get_key(index));
        keys.push_back(key);
    }
    return keys;
}

devbound_status NamedData::get(void *user, const char *key, const void **data, size_t *bytes) {
    auto &self = *static_cast<NamedData *>(user);
    auto buffer = self.map_.get_data(key);
    switch (buffer.error()) {
        case Error::Ok:
            *data = buffer->data();
            *bytes = buffer->size();
            self.lent_.emplace(*data, std::move(*buffer));
            return DEVBOUND_OK;
        case Error::NotFound:
            refuse(Error::NotFound, std::string("ExecuTorch has no data named ") + key + "; load the model's .ptd too");
            return DEVBOUND_ERROR_NOT_FOUND;
        case Error::MemoryAllocationFailed:
            return DEVBOUND_ERROR_OUT_OF_MEMORY;
        default:
            return DEVBOUND_ERROR_INVALID_FILE;
    }
}

void NamedData::release(void *user, const void *data) {
    auto &lent = static_cast<NamedData *>(user)->lent_;
    lent.erase(lent.find(data));
}

}  // namespace devbound::adapter
