"""Dense and sparse features behind one product interface; centring and scaling."""
