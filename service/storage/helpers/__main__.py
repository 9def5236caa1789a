from service.storage.helpers.child import serve

serve()
