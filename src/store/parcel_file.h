/*
 * parcel_file.h
 *	  The files of parcels that are on disk.
 */
#ifndef FASTNOTIFY_PARCEL_FILE_H
#define FASTNOTIFY_PARCEL_FILE_H

extern void parcel_file_write(uint64 number, uint64 offset, char *data, int length);
extern void parcel_file_read(uint64 number, uint64 offset, char *data, int length);
extern void parcel_file_remove(uint64 number);
extern void parcel_files_remove_all(void);

#endif
