from wattsmith.store.fields import Fields as Fields
